#include "common.h"
#include <sqlite3.h>

static int no_randomness(sqlite3_vfs *vfs, int size, char *bytes) {
  memset(bytes, 0, size);
  return size;
}

// The database is in memory, so no file is ever opened.
int sqlite3_os_init(void) {
  static sqlite3_vfs none = {.iVersion = 1, .mxPathname = 64, .zName = "none", .xRandomness = no_randomness};
  return sqlite3_vfs_register(&none, 1);
}

int sqlite3_os_end(void) { return 0; }

static sqlite3 *database;

static int add_row(void *sum, int columns, char **values, char **names) {
  while (columns--) *(uint32_t *)sum = *(uint32_t *)sum * 31 + checksum(values[columns], strlen(values[columns]));
  return 0;
}

static uint32_t execute(const char *sql) {
  uint32_t sum = 0;
  if (sqlite3_exec(database, sql, add_row, &sum, 0)) abort();
  return sum;
}

TIMED(insert) {
  sqlite3_stmt *insert;
  sqlite3_close(database);
  sqlite3_open(":memory:", &database);
  execute("create table notes(id integer primary key, kind, body); create index by_body on notes(body); begin");
  sqlite3_prepare_v2(database, "insert into notes(kind, body) values (?, ?)", -1, &insert, 0);
  for (uint32_t at = 0, seed = 1, length; at < size; at += length) {
    length = 5 + next(&seed) % 150;
    sqlite3_bind_int(insert, 1, next(&seed) % 50);
    sqlite3_bind_text(insert, 2, text() + at, length, SQLITE_STATIC);
    sqlite3_step(insert);
    sqlite3_reset(insert);
  }
  sqlite3_finalize(insert);
  return execute("commit; select count(*) from notes");
}

TIMED(select) {
  return execute("select kind, count(*), sum(length(body)), max(upper(body)) from notes group by kind;"
                 "select count(*) from notes where body like '%ab%';"
                 "select hex(body) from notes order by kind, body limit 100");
}
