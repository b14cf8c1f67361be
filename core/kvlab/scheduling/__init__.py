"""Which tokens each step computes, and what becomes of those that it samples. No tensors here either."""
