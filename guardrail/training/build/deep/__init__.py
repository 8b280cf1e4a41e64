"""Fine-tune the deep stage's encoder: pretrained model -> windows -> network -> loop -> export."""
