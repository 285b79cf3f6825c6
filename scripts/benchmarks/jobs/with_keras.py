"""The conv net in Keras, on the backend that KERAS_BACKEND names."""

import digits
import keras


def fit(fold, folder):
    x, y, x_val, y_val = digits.fold_of(fold)
    keras.backend.clear_session()
    keras.utils.set_random_seed(fold)
    layers = keras.layers
    front = [keras.Input((64,)), layers.Reshape((8, 8, 1)), layers.Conv2D(16, 3, activation="relu")]
    model = keras.Sequential(
        [*front, layers.Flatten(), layers.Dense(64, "relu"), layers.Dense(10, "softmax")]
    )
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(x, y, epochs=digits.EPOCHS, batch_size=digits.BATCH, verbose=0)
    model.save(folder / "model.keras")
    digits.mark(folder, (weight.tobytes() for weight in model.get_weights()))
    return float((keras.ops.convert_to_numpy(model(x_val)).argmax(1) == y_val).mean())


train = digits.as_worker(fit)
