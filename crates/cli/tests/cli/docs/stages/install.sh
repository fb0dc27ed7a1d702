not_run=('cargo install') # .ci/packages installs
