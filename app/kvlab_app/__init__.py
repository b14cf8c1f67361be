"""The dashboard. It runs no model and decides nothing: it starts `kvlab run`, and shows run folders."""
