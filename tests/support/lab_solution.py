"""A correct answer to the programming lab. It hands out blocks in another order than kvlab does."""

import numpy as np


class BlockManager:
    def __init__(self, num_blocks, block_size):
        self.size, self.tables, self.tokens = block_size, {}, {}
        self.ref_counts, self.index = [0] * num_blocks, {}

    def add(self, name, tokens):
        table = []
        for end in range(self.size, len(tokens), self.size):
            if self.key(tokens, end) not in self.index:
                break
            table.append(self.index[self.key(tokens, end)])
        cached, needed = len(table) * self.size, -(-len(tokens) // self.size) - len(table)
        if needed + sum(self.ref_counts[block] == 0 for block in table) > self.ref_counts.count(0):
            return None
        self.hold(table)
        self.tables[name], self.tokens[name] = table + [self.take() for _ in range(needed)], tokens
        self.publish(name)
        return cached

    def append(self, name, token):
        table, full, copies = self.tables[name], len(self.tokens[name]) % self.size == 0, []
        if full or self.ref_counts[table[-1]] > 1:
            if 0 not in self.ref_counts:
                return None
            block = self.take()
            if not full:
                copies = [(table.pop(), block)]
                self.ref_counts[copies[0][0]] -= 1
            table.append(block)
        self.tokens[name] = [*self.tokens[name], token]
        self.publish(name)
        return copies

    def free(self, name):
        for block in self.tables.pop(name):
            self.ref_counts[block] -= 1

    def fork(self, parent, child):
        self.tables[child], self.tokens[child] = self.tables[parent].copy(), self.tokens[parent]
        self.hold(self.tables[child])

    def key(self, tokens, end):
        return tuple(tokens[:end])

    def hold(self, blocks):
        for block in blocks:
            self.ref_counts[block] += 1

    def take(self):
        block = max(block for block, count in enumerate(self.ref_counts) if count == 0)
        self.index = {key: own for key, own in self.index.items() if own != block}
        self.hold([block])
        return block

    def publish(self, name):
        for i in range(len(self.tokens[name]) // self.size):
            self.index[self.key(self.tokens[name], (i + 1) * self.size)] = self.tables[name][i]


def attention(query, keys, values, table, length):
    keys, values = (pool[table].reshape(-1, len(query))[:length] for pool in (keys, values))
    weights = np.exp(keys @ query / np.sqrt(len(query)))
    return weights @ values / weights.sum()
