"""Many series: indexing, manifests, labels, patients, splits and dose pairs."""
