"""What all layers speak of: inputs in the abstract, their features, labels and dtypes."""
