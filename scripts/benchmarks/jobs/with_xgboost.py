"""XGBoost's classifier with its defaults: 100 rounds."""

import digits
import xgboost


def fit(fold, folder):
    x, y, x_val, y_val = digits.fold_of(fold)
    model = xgboost.XGBClassifier(random_state=fold).fit(x, y)
    model.save_model(folder / "model.ubj")
    digits.mark(folder, [model.get_booster().save_raw()])
    return float((model.predict(x_val) == y_val).mean())


train = digits.as_worker(fit)
