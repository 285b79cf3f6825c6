"""Five folds of LightGBM, as one would write them: python plain_trees.py train|predict FILE TARGET"""

import sys

import lightgbm
import numpy as np
import pandas as pd

verb, path, target = sys.argv[1:]
x = pd.read_csv(path)
x = x.astype(dict.fromkeys(x.select_dtypes(exclude="number"), "category"))
y = x.pop(target)
if verb == "train":
    from sklearn.model_selection import KFold

    for fold, (fit, val) in enumerate(KFold(5, shuffle=True, random_state=0).split(x)):
        model = lightgbm.LGBMRegressor(n_estimators=5000, learning_rate=0.05, verbose=-1)
        stop = lightgbm.early_stopping(50, verbose=False)
        model.fit(x.iloc[fit], y.iloc[fit], eval_X=x.iloc[val], eval_y=y.iloc[val], callbacks=[stop])
        model.booster_.save_model(f"plain-{fold}.txt")
else:
    folds = [lightgbm.Booster(model_file=f"plain-{fold}.txt").predict(x) for fold in range(5)]
    pd.DataFrame({f"predicted_{target}": np.mean(folds, axis=0)}).to_csv("plain.csv", index=False)
