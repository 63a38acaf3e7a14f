//! The gate as an HTTP API, and as a proxy for MCP servers.
