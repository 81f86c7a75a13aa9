# The worker's MCP servers. With none, it serves the built-in tools alone.
mcp:
  servers: {}
