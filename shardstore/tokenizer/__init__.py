"""Text to ids. Each kind's own library defines its ids; `engine` decides when something faster may stand in."""
