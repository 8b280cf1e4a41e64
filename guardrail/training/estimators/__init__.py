"""scikit-learn estimators over lists of strings. They only fit: prediction is done by the scorers that `Guard` uses."""
