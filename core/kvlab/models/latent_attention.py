"""Multi-head latent attention (MLA), on the latent itself.

A head's key and value are linear in a token's latent c: k = W_k c and v = W_v c. So q . k = (W_k' q) . c,
and a weighted sum of values is W_v times that sum of latents. With W_k folded into the query projection and
W_v into the output projection, what is left is attention with one KV head, whose key is [rotary part | c]
and whose value is c.
"""

import torch
from torch import Tensor

from kvlab.models.attention import Attention
from kvlab.models.builder import Builder
from kvlab.models.config import Latent
from kvlab_kernels import Batch

LATENT_EPS = 1e-6  # these two norms ignore rms_norm_eps


class LatentAttention(Attention):
    def __init__(self, build: Builder, prefix: str, index: int, mla: Latent) -> None:
        config, self.ops = build.config, build.ops
        heads, hidden, rank, self.rope_dim = (
            config.num_heads,
            config.hidden_size,
            mla.kv_lora_rank,
            mla.qk_rope_head_dim,
        )
        self.scale, self.cos_sin = config.attention_scale, build.cos_sin(index)
        # The kernels turn dimension i with i + half, so interleaved pairs are pulled apart here.
        rotary = torch.arange(self.rope_dim)
        rotary = rotary.view(-1, 2).T.flatten() if mla.interleaved else rotary

        name, order = f"{prefix}.kv_a_proj_with_mqa", torch.cat([rank + rotary, torch.arange(rank)])
        bias = build.bias(name, len(order))
        self.k_proj = build.pack(
            build.matrix(name, len(order), hidden)[order], None if bias is None else bias[order]
        )
        self.k_norm = build.norm(f"{prefix}.kv_a_layernorm", rank, LATENT_EPS)

        def by_head(name: str, sizes: list[int], inputs: int) -> tuple[Tensor, ...]:
            matrix = build.matrix(f"{prefix}.{name}", heads * sum(sizes), inputs)
            return matrix.double().view(heads, -1, inputs).split(sizes, dim=1)

        w_k, w_v = by_head("kv_b_proj", [mla.qk_nope_head_dim, mla.v_head_dim], rank)
        q_name, q_inputs = ("q_b_proj", mla.q_lora_rank) if mla.q_lora_rank else ("q_proj", hidden)
        w_q, w_q_rotary = by_head(q_name, [mla.qk_nope_head_dim, self.rope_dim], q_inputs)
        absorbed_q = torch.cat([w_q_rotary[:, rotary], w_k.mT @ w_q], dim=1)
        self.q_proj = build.pack(absorbed_q.flatten(0, 1).float(), None)
        w_o = (
            build.matrix(f"{prefix}.o_proj", hidden, heads * mla.v_head_dim).double().view(hidden, heads, -1)
        )
        absorbed_o = torch.einsum("ohv,hvc->ohc", w_o, w_v)
        self.out_proj = build.pack(absorbed_o.flatten(1).float(), build.bias(f"{prefix}.o_proj", hidden))

        self.q_down = None
        if q_rank := mla.q_lora_rank:
            down = build.linear(hidden, {f"{prefix}.q_a_proj": q_rank})
            self.q_down = (
                down,
                build.norm(f"{prefix}.q_a_layernorm", q_rank, LATENT_EPS),
                build.buffer("q_low", q_rank),
            )
        self.q, self.k = build.buffer("q", heads * len(order)), build.buffer("k", len(order))
        self.mixed = build.buffer("mixed", heads * rank)

    def project(self, x: Tensor, batch: Batch) -> tuple[Tensor, Tensor, Tensor | None]:
        rows, ops = len(x), self.ops
        q, k = self.q[:rows], self.k[:rows]
        ops.linear(k, x, self.k_proj, batch.num_rows)
        latent = k[:, self.rope_dim :]
        ops.add_norm(latent, latent, None, self.k_norm, batch.num_rows)
        if self.q_down:
            down, norm, low = self.q_down
            ops.linear(low[:rows], x, down, batch.num_rows)
            x = low[:rows]
            ops.add_norm(x, x, None, norm, batch.num_rows)
        ops.linear(q, x, self.q_proj, batch.num_rows)
        return q.view(rows, -1, k.shape[1]), k.unsqueeze(1), None
