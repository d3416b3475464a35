"""What `import weaklink` offers: the client, and a saved audit."""
