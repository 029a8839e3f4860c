"""Converting facts to and from PyG and DGL graphs."""
