"""Run a Python program with scikit-learn's scalers sped up, and its code unchanged."""

from fastscale._runner import main

if __name__ == "__main__":
    main()
