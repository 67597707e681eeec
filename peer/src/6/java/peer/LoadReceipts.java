package peer;

import java.math.BigDecimal;
import java.time.LocalDate;
import java.time.format.DateTimeFormatter;
import java.util.List;
import java.util.Locale;
import javax.sql.DataSource;
import org.springframework.batch.infrastructure.item.database.JdbcBatchItemWriter;
import org.springframework.batch.infrastructure.item.database.builder.JdbcBatchItemWriterBuilder;
import org.springframework.batch.infrastructure.item.file.FlatFileItemReader;
import org.springframework.batch.infrastructure.item.file.builder.FlatFileItemReaderBuilder;
import org.springframework.batch.infrastructure.item.file.separator.DefaultRecordSeparatorPolicy;
import org.springframework.batch.infrastructure.item.file.transform.DelimitedLineTokenizer;
import org.springframework.batch.infrastructure.item.file.transform.FieldSet;
import org.springframework.core.io.FileSystemResource;

/** `LoadReceipts JDBC_URL FILE [--everyday] [--tidy]` loads jobs_receipt from a file of benchmarks/inputs.py. */
public class LoadReceipts {
    private static final DateTimeFormatter DAY_FIRST = DateTimeFormatter.ofPattern("dd/MM/uuuu");

    public static void main(String[] arguments) throws Exception {
        var flags = List.of(arguments).subList(2, arguments.length);
        var job = new TimedJob(arguments[0]);
        var step = job.step()
                .reader(reader(arguments[1], flags.contains("--everyday")))
                .writer(writer(job.database));
        if (flags.contains("--tidy")) {
            step.processor(LoadReceipts::tidy);
        }
        job.runAndExit(step);
    }

    private static FlatFileItemReader<Receipt> reader(String path, boolean isEveryday) {
        // The columns have no names, because a FieldSet is quicker by index.
        return new FlatFileItemReaderBuilder<Receipt>()
                .name("receipts")
                .resource(new FileSystemResource(path))
                .linesToSkip(1)
                .recordSeparatorPolicy(new DefaultRecordSeparatorPolicy())
                .lineTokenizer(new DelimitedLineTokenizer())
                .fieldSetMapper(isEveryday ? LoadReceipts::everydayReceipt : LoadReceipts::cleanReceipt)
                .build();
    }

    private static Receipt cleanReceipt(FieldSet row) {
        return new Receipt(
                row.readString(0),
                row.readString(1),
                LocalDate.parse(row.readString(2)),
                row.readBigDecimal(3),
                row.readString(4),
                row.readString(5));
    }

    /** Columns 2 and 6 are not used. Dropping the commas is quicker than parsing with a DecimalFormat. */
    private static Receipt everydayReceipt(FieldSet row) {
        return new Receipt(
                row.readString(0),
                row.readString(1),
                LocalDate.parse(row.readString(3), DAY_FIRST),
                new BigDecimal(row.readString(4).replace(",", "")),
                row.readString(5),
                row.readString(7));
    }

    /** The same as `tidy` in benchmarks/batch.py. */
    private static Receipt tidy(Receipt receipt) {
        var store = receipt.store().toUpperCase(Locale.ROOT);
        return new Receipt(
                receipt.id(), store, receipt.issuedOn(), receipt.amount(), receipt.currency(), receipt.note());
    }

    private static JdbcBatchItemWriter<Receipt> writer(DataSource database) {
        var writer = new JdbcBatchItemWriterBuilder<Receipt>()
                .dataSource(database)
                .sql("INSERT INTO public.jobs_receipt (" + Receipt.COLUMNS + ", manifest_id)"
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
        return writer;
    }
}
