# Starts the service $SERVICE on $PORT, empty, as its official image would from the same variables.
set -eu
data=$(mktemp -d)
cd "$data"

# PostgreSQL will not run as root, which is who commands are on Docker.
unprivileged() {
  if [ "$(id -u)" != 0 ]; then "$@"; return; fi
  chmod o+x "$HOME" && chown 65534 "$data"
  python3 -c 'import os, sys
os.setgroups([]); os.setgid(65534); os.setuid(65534); os.execvp(sys.argv[1], sys.argv[1:])' "$@"
}

in_background() {
  "$@" >>log 2>&1 &
  until (: <"/dev/tcp/127.0.0.1/$PORT") 2>/dev/null; do
    kill -0 $! 2>/dev/null || { cat log; exit 1; }
    sleep 0.05
  done
}

case $SERVICE in
postgres)
  unset PGHOST PGPORT PGUSER PGDATABASE PGDATA
  user=${POSTGRES_USER:-postgres}
  database=${POSTGRES_DB:-$user}
  unprivileged initdb --pgdata=files --username="$user" --auth=trust --encoding=UTF8 --locale=C.UTF-8 --nosync
  options="-p $PORT -k /tmp -c listen_addresses=localhost -c fsync=off"
  unprivileged pg_ctl start -w -D files -l files/log -o "$options" || { cat files/log; exit 1; }
  [ "$database" = postgres ] || createdb -h 127.0.0.1 -p "$PORT" -U "$user" -- "$database"
  ;;
mysql)
  database=${MYSQL_DATABASE:-${MARIADB_DATABASE:-}}
  user=${MYSQL_USER:-${MARIADB_USER:-root}}
  password=${MYSQL_PASSWORD:-${MARIADB_PASSWORD:-}}
  root_password=${MYSQL_ROOT_PASSWORD:-${MARIADB_ROOT_PASSWORD:-}}
  {
    [ -z "$database" ] || echo "CREATE DATABASE IF NOT EXISTS \`$database\`;"
    [ "$user" = root ] || echo "CREATE USER '$user' IDENTIFIED BY '${password//\'/\'\'}'; GRANT ALL ON *.* TO '$user';"
    echo "ALTER USER root@localhost IDENTIFIED BY '${root_password//\'/\'\'}';"
  } >first.sql
  server=(mysqld --no-defaults --user="$(id -un)" --datadir="$data/files")
  "${server[@]}" --initialize-insecure
  in_background "${server[@]}" --port="$PORT" --socket=/tmp/mysql.sock --mysqlx=OFF --init-file="$data/first.sql"
  ;;
redis)
  in_background redis-server --port "$PORT" --save '' ${REDIS_PASSWORD:+--requirepass "$REDIS_PASSWORD"}
  ;;
mongo)
  in_background mongod --dbpath . --port "$PORT"
  ;;
esac
