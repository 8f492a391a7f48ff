"""What ``usage`` says about the reviews of untraced sessions."""

from tests.history.homes import at, turn


def test_the_note_leaves_out_a_session_whose_review_is_counted(home):
    session = home.row(0, turn("hello"))
    with home.database() as database:
        database.execute(
            "CREATE TABLE session_model_usage "
            "(session_id, model, task, first_seen, api_call_count, input_tokens)"
        )
        database.execute(
            "INSERT INTO session_model_usage VALUES (?, 'old-model', 'background_review', ?, 1, 777)",
            (session, at(5).timestamp()),
        )
    text = " ".join(home.run("usage").out.split())
    assert "777" in text and "did not record" not in text
    home.row(-90, turn("earlier"))
    text = " ".join(home.run("usage").out.split())
    assert "10:30, some sessions were not traced" in text and "Later spend includes reviews" in text
