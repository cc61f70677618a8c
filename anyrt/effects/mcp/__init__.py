"""The MCP client: the `mcp.*` effects, and the sessions behind them."""
