"""scikit-learn's vectorizers, which note an object's address."""

from .library import Library, without

LIBRARY = Library(
    comparable={"sklearn.feature_extraction.text.*Vectorizer": without("_stop_words_id")},
)
