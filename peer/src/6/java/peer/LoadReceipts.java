package peer;

import java.math.BigDecimal;
import java.time.LocalDate;
import org.springframework.batch.core.BatchStatus;
import org.springframework.batch.core.configuration.support.MapJobRegistry;
import org.springframework.batch.core.job.builder.JobBuilder;
import org.springframework.batch.core.job.parameters.JobParametersBuilder;
import org.springframework.batch.core.launch.support.TaskExecutorJobOperator;
import org.springframework.batch.core.repository.support.JdbcJobRepositoryFactoryBean;
import org.springframework.batch.core.step.builder.StepBuilder;
import org.springframework.batch.infrastructure.item.database.builder.JdbcBatchItemWriterBuilder;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemReaderBuilder;
import org.springframework.batch.infrastructure.item.file.separator.DefaultRecordSeparatorPolicy;
import org.springframework.core.io.ClassPathResource;
import org.springframework.core.io.FileSystemResource;
import org.springframework.jdbc.datasource.SingleConnectionDataSource;
import org.springframework.jdbc.datasource.init.ResourceDatabasePopulator;
import org.springframework.jdbc.support.JdbcTransactionManager;

/** `LoadReceipts JDBC_URL` creates the job repository. `LoadReceipts JDBC_URL FILE RUN` loads jobs_receipt. */
public class LoadReceipts {
    record Receipt(String id, String store, LocalDate issuedOn, BigDecimal amount, String currency, String note) {}

    public static void main(String[] arguments) throws Exception {
        // One open connection is the best that a pool could do for a single thread.
        var database = new SingleConnectionDataSource(arguments[0] + "&reWriteBatchedInserts=true", true);
        if (arguments.length == 1) {
            var schema = new ClassPathResource("org/springframework/batch/core/schema-postgresql.sql");
            new ResourceDatabasePopulator(schema).execute(database);
            return;
        }
        var transactions = new JdbcTransactionManager(database);
        var factory = new JdbcJobRepositoryFactoryBean();
        factory.setDataSource(database);
        factory.setTransactionManager(transactions);
        factory.afterPropertiesSet();
        var repository = factory.getObject();

        var reader = new FlatFileItemReaderBuilder<Receipt>()
                .name("receipts")
                .resource(new FileSystemResource(arguments[1]))
                .linesToSkip(1)
                .recordSeparatorPolicy(new DefaultRecordSeparatorPolicy())
                .delimited()
                .names("receipt_id", "store", "issued_on", "amount", "currency", "note")
                .fieldSetMapper(row -> new Receipt(
                        row.readString(0),
                        row.readString(1),
                        LocalDate.parse(row.readString(2)),
                        row.readBigDecimal(3),
                        row.readString(4),
                        row.readString(5)))
                .build();
        var writer = new JdbcBatchItemWriterBuilder<Receipt>()
                .dataSource(database)
                .sql("INSERT INTO public.jobs_receipt (receipt_id, store, issued_on, amount, currency, note, manifest_id)"
                        + " VALUES (?, ?, ?, ?, ?, ?, 'BENCH')")
                .itemPreparedStatementSetter((receipt, statement) -> {
                    statement.setString(1, receipt.id());
                    statement.setString(2, receipt.store());
                    statement.setObject(3, receipt.issuedOn());
                    statement.setBigDecimal(4, receipt.amount());
                    statement.setString(5, receipt.currency());
                    statement.setString(6, receipt.note());
                })
                .assertUpdates(false)
                .build();
        writer.afterPropertiesSet();
        var load = new StepBuilder("load", repository)
                .<Receipt, Receipt>chunk(5000)
                .transactionManager(transactions)
                .reader(reader)
                .writer(writer)
                .build();

        var operator = new TaskExecutorJobOperator();
        operator.setJobRepository(repository);
        operator.setJobRegistry(new MapJobRegistry());
        operator.afterPropertiesSet();
        var job = new JobBuilder("load_receipts", repository).start(load).build();
        var execution = operator.start(job, new JobParametersBuilder().addString("run", arguments[2]).toJobParameters());
        System.exit(execution.getStatus() == BatchStatus.COMPLETED ? 0 : 1);
    }
}
