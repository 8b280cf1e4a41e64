"""Model-written, model-labelled phrase templates. Every attack among them has a harmless goal."""
