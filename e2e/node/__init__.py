"""The Node.js SDKs, end to end."""
