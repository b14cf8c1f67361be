"""From a step's plan to sampled tokens: input buffers, graphs, the forward pass and the sampler."""
