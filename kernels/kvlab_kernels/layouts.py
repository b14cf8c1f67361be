"""The order of a block's numbers in memory. Each layout is a strided view of the same pages."""

from torch import Tensor

# simd:        keys [heads, dim, token]          values [heads, token, dim]
# token_major: keys [token, heads, dim]          values [token, heads, dim]
# packed:      keys [heads, dim / x, token, x]   values [heads, dim, token]   (the PagedAttention paper's)
PACKED_BYTES = 16  # x elements make one 16-byte load


def view_keys(pages: Tensor, layout: str, block_size: int, heads: int, dim: int) -> Tensor:
    """[blocks, page] as [blocks, block_size, heads, dim / x, x]. A page may be padded."""
    pages = pages[:, : block_size * heads * dim]
    if layout == "token_major":
        return pages.unflatten(1, (block_size, heads, dim, 1))
    x = PACKED_BYTES // pages.element_size() if layout == "packed" else 1
    return pages.unflatten(1, (heads, dim // x, block_size, x)).permute(0, 3, 1, 2, 4)


def view_values(pages: Tensor, layout: str, block_size: int, heads: int, dim: int) -> Tensor:
    """[blocks, page] as [blocks, block_size, heads, dim]. A page may be padded."""
    pages = pages[:, : block_size * heads * dim]
    if layout == "token_major":
        return pages.unflatten(1, (block_size, heads, dim))
    if layout == "packed":
        return pages.unflatten(1, (heads, dim, block_size)).permute(0, 3, 1, 2)
    return pages.unflatten(1, (heads, block_size, dim)).permute(0, 2, 1, 3)
