"""The built-in workloads. Each is small enough to follow by eye, and made to show one thing."""

import random
from collections.abc import Callable

from kvlab import SamplingParams
from kvlab_experiments.workloads.workload import Item, Workload

LIBRARIAN = (
    "You are the night librarian of a small harbour town. You have read every book on the shelves, and you "
    "like to be asked things. Answer in plain words, in two or three sentences, and say so when you are "
    "not sure."
)
QUESTIONS = (
    "Why is the sea salty?",
    "How does a lighthouse help a ship at night?",
    "What should I read if I like adventure stories?",
    "Why does bread rise?",
    "How do bees make honey?",
    "What causes the tides?",
    "How can I remember more of what I read?",
    "Why do leaves change colour in autumn?",
    "What is an index in a book for?",
    "How do birds find their way south?",
    "Why is the sky blue?",
    "What makes a good cup of tea?",
    "How does a compass work?",
    "Why do we have leap years?",
    "How is paper made?",
    "Why do cats purr?",
)
FOLLOW_UPS = ("Can you give an example?", "How would you put that to a child?")
STORIES = (
    "Mira found a brass key in the snow. Tell her story.",
    "Owls have taken over the post office. Describe one day there.",
    "Nobody aboard the ferry knew the captain. Tell what happened.",
    "Grandfather's clock began to run backward. Tell what followed.",
    "Rain fell upward one Tuesday. Write the newspaper report.",
    "Two robots opened a bakery. Describe their first morning.",
    "Under the bridge lived a very shy troll. Tell his story.",
    "Every map of the island was wrong. Explain why.",
)


def chat(seed: int) -> Workload:
    # Requests come in fours, so that they overlap even where each takes no time.
    items = [Item((text,), system=LIBRARIAN, arrival_s=2.0 * (i // 4)) for i, text in enumerate(QUESTIONS)]
    return Workload("chat", items, "Questions behind one system prompt, whose blocks they all share.", 0.35)


def multi_turn(seed: int) -> Workload:
    params = SamplingParams(temperature=0, max_tokens=32)
    items = [Item((text, *FOLLOW_UPS), system=LIBRARIAN, params=params) for text in QUESTIONS[:4]]
    return Workload(
        "multi-turn", items, "Conversations whose every turn reuses the blocks of those before.", 0.6
    )


def parallel_sampling(seed: int) -> Workload:
    params = SamplingParams(n=4, temperature=0.8, max_tokens=40)
    items = [Item((text,), system=LIBRARIAN, params=params) for text in QUESTIONS[:3]]
    return Workload("parallel-sampling", items, "Four samples of each prompt: forks, and copy on write.", 0.6)


def beam_search(seed: int) -> Workload:
    params = SamplingParams(beam_width=4, max_tokens=40)
    items = [Item((text,), system=LIBRARIAN, params=params) for text in QUESTIONS[:3]]
    return Workload("beam-search", items, "Four beams for each prompt, forked and dropped as they go.", 0.5)


def memory_pressure(seed: int) -> Workload:
    params = SamplingParams(temperature=0, max_tokens=112, ignore_eos=True)
    items = [Item((text,), params=params) for text in STORIES]
    return Workload(
        "memory-pressure", items, "Long answers in too small a pool: evictions and preemptions.", 0.5
    )


def random_tokens(seed: int) -> Workload:
    rng = random.Random(seed)
    items = [
        Item(
            token_ids=tuple(rng.choices(range(32, 256), k=rng.randint(16, 128))),  # in every vocabulary
            params=SamplingParams(temperature=0, max_tokens=rng.randint(16, 64), ignore_eos=True),
        )
        for _ in range(16)
    ]
    return Workload("random", items, "Random tokens and lengths, with nothing to share.", 1.0)


def playground(seed: int) -> Workload:
    return Workload(
        "playground", [], "A live engine that you type prompts into, and can step.", interactive=True
    )


BUILT_IN: dict[str, Callable[[int], Workload]] = {
    "chat": chat,
    "multi-turn": multi_turn,
    "parallel-sampling": parallel_sampling,
    "beam-search": beam_search,
    "memory-pressure": memory_pressure,
    "random": random_tokens,
    "playground": playground,
}
