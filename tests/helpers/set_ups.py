"""For tests of what is loaded from people's files."""


def lay_out(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def system_prompt(agent):
    agent.brain.replies.append("Hello.")
    agent.handle_input("Hi.")
    return agent.brain.requests[-1]["system"]


def sent_for(agent, line):
    """The message that the model gets for a typed line."""
    agent.brain.replies.append("Done.")
    agent.handle_input(line)
    return agent.brain.requests[-1]["messages"][-1]["content"]


def compact(agent):
    """Summarise all so far, and return the whole next request as text."""
    for _ in range(2):
        agent.brain.replies.append("Filler. " * 1000)
        agent.handle_input("Say more.")
    agent.brain.replies.append("Notes.")
    agent.handle_input("/compact")
    assert agent.brain.replies == [] and "carried" in agent.messages[0]
    return system_prompt(agent) + str(agent.brain.requests[-1]["messages"])


def context_rows(agent):
    """The rows of /context, by the title above them."""
    blocks = [block.splitlines() for block in agent.handle_input("/context").split("\n\n")]
    return {title: [" ".join(row.split()) for row in rows] for title, *rows in blocks}
