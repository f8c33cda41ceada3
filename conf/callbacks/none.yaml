# Lightning callbacks by name, each with its class and arguments: callbacks.mine._target_=my_module.MyCallback
{}
