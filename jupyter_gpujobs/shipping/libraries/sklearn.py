"""scikit-learn's settings, and its vectorizers, which note an object's address."""

from .library import Library, without

LIBRARY = Library(
    comparable={"sklearn.feature_extraction.text.*Vectorizer": without("_stop_words_id")},
    setters="set_config",
    read_settings=lambda sklearn: sklearn.get_config(),
    apply_settings=lambda sklearn, values: sklearn.set_config(**values),
)
