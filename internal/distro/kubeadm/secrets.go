package kubeadm

// SecretFiles lists the files whose secrets can be recognised only by their exact values.
func SecretFiles() []string { return []string{encryptionFile} }
