import pytest

from modeltap.features.language import detect_language


@pytest.mark.parametrize(
    ("question", "expected"),
    [
        ("How can I change my password?", "English"),
        ("¿Cómo puedo cambiar la contraseña de mi cuenta?", "Spanish"),
        ("Comment est-ce que je change mon mot de passe ?", "French"),
        ("Wie kann ich mein Passwort ändern?", "German"),
        ("Como posso mudar a minha senha?", "Portuguese"),
        ("Puoi cambiare il mio indirizzo?", "Italian"),
        ("Как изменить пароль?", "Cyrillic script"),
        ("如何更改我的密码？", "Chinese"),
        ("暗証番号を変更する方法を教えてください", "Japanese"),
        ("비밀번호를 어떻게 바꾸나요?", "Korean"),
        ("كيف أغير كلمة المرور؟", "Arabic script"),
        ("What is the meaning of 密码 in this letter?", "English"),
    ],
)
def test_language_is_detected(question, expected):
    assert detect_language(question) == expected


@pytest.mark.parametrize("text", ["", " \n", "12 + 30", "🙂🙂🙂", "\ud83d", '{"id": 7}'])
def test_text_without_words_has_no_language(text):
    assert detect_language(text) == ""


def test_only_prefix_is_sampled():
    question = "What is the gist of this, and how are you to read it? " * 5
    assert detect_language(question + "Как изменить пароль? " * 1000) == "English"
