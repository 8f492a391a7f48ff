"""What our writes before and after a compaction in place leave in the file."""

from tests.lineage.scene import BULK
from tests.support.hermes import HERMES_CAN_WRITE_FILES


def test_no_compaction_leaves_a_file_without_its_newest_exchange(hermes):
    hermes.configure(sessions={"write_json_snapshots": True}, compression={"in_place": True})
    hermes.python(f"""
        def exchanges(count):
            return [{{"role": role, "content": {BULK!r}}} for role in ("user", "assistant") * count]

        # As with a branch of a long conversation: it is compacted before Hermes first writes its file.
        if {HERMES_CAN_WRITE_FILES}:
            agent, history = new_agent(session_id="at-once"), exchanges(30)
            for prompt in ("One.", "Newest."):
                history = agent.run_conversation(prompt, conversation_history=history)["messages"]
            assert len(history) < 60

        # As with `/compress here`, which hands over only the older part.
        agent = new_agent(session_id="in-part")
        agent._session_json_enabled = False
        history = agent.run_conversation("Newest.", conversation_history=exchanges(8))["messages"]
        assert len(agent._compress_context(history[:-2], None)[0]) < 16
    """)
    endings = [[message["content"] for message in file["messages"][-2:]] for file in hermes.files().values()]
    assert endings == [["Newest.", "Done."]] * (1 + HERMES_CAN_WRITE_FILES)
