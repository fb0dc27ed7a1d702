# The binary is built already, and this is one of the tests.
swap=(['cargo run --']=hopseal ['cargo xtask test']=true)
# prints: reject (replay)
