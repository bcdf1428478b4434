"""The usual pipeline, to predict which flights arrive late. It knows nothing of fastscale."""

import json
import sys
import time

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

flights = pd.read_parquet(sys.argv[1])
is_late = flights.pop("arr_delay") > 15
scaling = make_pipeline(SimpleImputer(strategy="median"), StandardScaler())
columns = make_column_transformer(
    (scaling, list(flights.select_dtypes("number"))), (OneHotEncoder(), ["origin", "carrier"])
)
model = make_pipeline(columns, LogisticRegression(solver="newton-cholesky"))

start = time.perf_counter()
answer = model.fit(flights, is_late).score(flights, is_late)
print(json.dumps({"answer": answer, "seconds": time.perf_counter() - start}))
