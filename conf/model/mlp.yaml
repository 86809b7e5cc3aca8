custom_model: null
