"""Everything that fits a model: `build` for the shipped one, `finetune` for a user's labels, and the `estimators`."""
