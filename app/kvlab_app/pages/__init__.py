"""The pages: each a short script over views."""
