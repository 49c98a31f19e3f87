"""scikit-learn estimators over the same methods."""
