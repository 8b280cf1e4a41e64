"""Train the fast stage's encoder: word vectors -> batches -> network -> loop."""
