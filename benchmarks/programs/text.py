"""Tell comedies by their titles, with TF-IDF. It knows nothing of fastscale."""

import json
import sys
import time

import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

films = pd.read_parquet(sys.argv[1])
model = make_pipeline(TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4)), MultinomialNB())

start = time.perf_counter()
answer = model.fit(films["title"], films["Comedy"]).score(films["title"], films["Comedy"])
print(json.dumps({"answer": answer, "seconds": time.perf_counter() - start}))
