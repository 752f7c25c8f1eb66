import logging

from gainjax.messages import show_progress


def test_control_characters_are_escaped_for_user_handlers(caplog):
    logger = logging.getLogger("gainjax.explanation")
    with show_progress():
        logger.warning("field %s\nhas 5 %%", "site\x1b[2J")
    assert caplog.messages == ["field site\\x1b[2J\nhas 5 %"]
