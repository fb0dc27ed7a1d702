not_run=('cargo test')
with_a_trail
mkdir -p mnt/backups
$HAS_ROCKSDB || swap['--backend rocksdb']='--backend redb'
