"""A package, so that pytest keeps this folder off sys.path, where mcp/ and acp/ would pass for the SDKs."""
