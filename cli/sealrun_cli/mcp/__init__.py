"""`sealrun mcp`: saved tools for MCP clients. It is a client of the server, with no rights of its own."""
