"""The protocol between connectors. It carries only keys and addresses, and Mooncake moves the KV."""
