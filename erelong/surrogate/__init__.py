"""The files and reports of `erelong surrogate`. The model itself is `predictors.surrogate`."""
