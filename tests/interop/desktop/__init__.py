"""What a desktop MCP client with no shell asks of its servers, with and without fetchgate."""
