"""Nearest neighbours need scaling, and trees do not. The people here are random numbers."""

import numpy as np
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import fastscale as fs

# For each class: salary, hair length, height, weight and finger length.
RANGES = [
    [(2000, 10000), (15, 120), (140, 180), (40, 100), (8, 15)],
    [(3500, 15000), (5, 85), (150, 200), (45, 150), (7, 16)],
]
random = np.random.RandomState(42)
X = np.vstack([np.transpose([random.randint(*r, 500) for r in own]) for own in RANGES]) * 1.0
y = np.repeat([0, 1], 500)

# To keep it short, scalers are fitted on all rows. Real work fits on training rows alone.
SCALED = {
    "none": X,
    "min-max on salary": np.hstack([fs.MinMaxScaler().fit_transform(X[:, :1]), X[:, 1:]]),
    "min-max": fs.MinMaxScaler().fit_transform(X),
    "z-score": fs.StandardScaler().fit_transform(X),
}


def hold_out(model, Z):
    train, test, y_train, y_test = train_test_split(Z, y, test_size=0.3, random_state=42)
    return model.fit(train, y_train).score(test, y_test)


def neighbours(Z):
    """Return the best cross-validated score, its k and weights, and the hold-out score."""
    grid = {"n_neighbors": range(1, 15), "weights": ["uniform", "distance"]}
    search = GridSearchCV(KNeighborsClassifier(), grid, cv=10).fit(Z, y)
    k, weights = search.best_params_["n_neighbors"], search.best_params_["weights"]
    return search.best_score_, k, weights, hold_out(KNeighborsClassifier(k, weights="distance"), Z)


def tree(Z):
    limits = {"min_samples_leaf": 2, "max_depth": 6, "min_impurity_decrease": 0.001}
    return hold_out(DecisionTreeClassifier(random_state=42, **limits), Z)


if __name__ == "__main__":
    for name, Z in SCALED.items():
        score, k, weights, held_out = neighbours(Z)
        print(
            f"{name:<18} k-NN {score:.3f} (k={k}, {weights}), hold-out {held_out:.2f}; "
            f"tree {tree(Z):.2f}"
        )
