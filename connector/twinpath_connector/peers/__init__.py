"""What connectors say to each other. Only keys and addresses travel this way; Mooncake moves the KV."""
