// One step, with what the panels ask of it: each block's state and text, and what the selection lights up.

class Frame {
  constructor(tape, step, select) {
    Object.assign(this, tape.at(step), { reel: tape.reel, select });
    if (this.ref_counts) {
      // A student's own, which may disagree with the tables.
      const refs = new Map(this.ref_counts.map((count, block) => [block, count]).filter(([, count]) => count));
      this.state = { ...this.state, device: { ...this.state.device, refs } };
    }
    this.size = this.state.pool.block_size;
    this.owners = new Map();
    for (const [id, seq] of this.state.sequences) {
      for (const { name, index } of seq.tables.values()) {
        (this.owners.get(name) ?? this.owners.set(name, []).get(name)).push({ id, index });
      }
    }
    this.marks = new Map();
    for (const { event, cause, host, block } of this.events) {
      const mark = event === "BlockEvicted" ? "evicted" : event === "BlockHeld" && cause === "copy" && "copied";
      if (mark) this.marks.set(blockName(host, block), [...this.marksOf(blockName(host, block)), mark]);
    }
    this.selection = this.resolve(select);
  }

  marksOf(name) {
    return this.marks.get(name) ?? [];
  }

  piece(token) {
    return this.reel.pieces[token] ?? `${token} `;
  }

  block(name) {
    const tier = name.startsWith("h") ? this.state.host : this.state.device;
    const id = Number(name.replace("h", ""));
    const [refs, cached, owners] = [tier.refs.get(id) ?? 0, tier.cached.get(id), this.owners.get(name) ?? []];
    let tokens = cached?.tokens ?? [];
    if (owners.length) {
      const [seq, start] = [this.state.sequences.get(owners[0].id), owners[0].index * this.size];
      tokens = seq.tokens.slice(start, Math.min(start + this.size, seq.num_computed_tokens));
    }
    const state = refs > 1 ? "shared" : refs ? "used" : cached ? "cached" : "empty";
    return { state, refs, tokens, owners, fill: cached ? this.size : tokens.length, hash: cached?.hash, parent: cached?.parent };
  }

  // `block:12`, `block:h3`, `request:7` or `token:7:40`. One that makes no sense selects nothing.
  resolve(select) {
    const [, block, request, owner, position] = select.match(/^(?:block:(h?\d{1,9})|request:(.+)|token:(.+):(\d{1,9}))$/) ?? [];
    if (block) {
      return { kind: "block", id: block, blocks: new Set([block]), sequences: (this.owners.get(block) ?? []).map(({ id }) => id) };
    }
    const id = request ?? owner;
    const entries = [...(this.state.sequences.get(id)?.tables.values() ?? [])];
    const lit = request ? entries : entries.filter(({ index }) => index === Math.floor(position / this.size));
    const kind = request ? "request" : owner && "token";
    return { kind, id, position: Number(position), blocks: new Set(lit.map(({ name }) => name)), sequences: kind ? [id] : [] };
  }
}
