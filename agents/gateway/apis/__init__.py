"""An API is one way for clients to ask for tokens. A new one is a file here, and a line in `front/routes`."""
