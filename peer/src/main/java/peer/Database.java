package peer;

import com.zaxxer.hikari.HikariDataSource;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.jdbc.support.JdbcTransactionManager;

/** Holds both the job repository and the jobs' own tables, so a chunk commits with its checkpoint. */
class Database {
    final HikariDataSource pool = new HikariDataSource();
    final JdbcTransactionManager transactions = new JdbcTransactionManager(pool);
    final JdbcTemplate sql = new JdbcTemplate(pool);

    Database(String url) {
        pool.setJdbcUrl(url);
        pool.setMinimumIdle(1);
    }
}
