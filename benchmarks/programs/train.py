"""Predict which flights arrive late. It knows nothing of fastscale: `train.py JOB FILE`."""

import json
import sys
import time

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PowerTransformer

job, flights = sys.argv[1], pd.read_parquet(sys.argv[2])
is_late = flights.pop("arr_delay") > 15
numbers = list(flights.select_dtypes("number"))
classifier = LogisticRegression(solver="newton-cholesky")
model = make_pipeline(PowerTransformer(), classifier)

start = time.perf_counter()
if job == "search":
    search = GridSearchCV(model, {"logisticregression__C": [0.001, 0.01, 0.1, 1, 10]}, n_jobs=2)
    answer = search.fit(flights[numbers], is_late).best_score_
else:
    if job == "columns":
        columns = make_column_transformer((model[:1], numbers), (OneHotEncoder(), ["origin"]))
        model = make_pipeline(columns, classifier)
    X = flights if job == "columns" else flights[numbers]
    answer = model.fit(X, is_late).score(X, is_late)
print(json.dumps({"answer": answer, "seconds": time.perf_counter() - start}))
